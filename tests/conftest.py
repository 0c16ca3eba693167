pytest_plugins = [
]
