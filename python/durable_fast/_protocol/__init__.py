"""What both ends of the wire agree on: messages, routes, names and refusals."""
