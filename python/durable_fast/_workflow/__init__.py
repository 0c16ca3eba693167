"""The workflow language and its replayer, which know no socket, clock or thread."""
