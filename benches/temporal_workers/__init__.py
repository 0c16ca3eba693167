"""The same workflow on our worker and on temporalio's, each in a process of its own.

A worker prints its CPU time, of all threads, for each line that it reads.
"""
