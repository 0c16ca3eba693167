pytest_plugins = [
    "tests.support.postgres",
    "tests.support.serve",
    "tests.support.temporal",
]
