"""The entry points: the command line, the HTTP API, the web console and the Azure Functions trigger handlers."""
