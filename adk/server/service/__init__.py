"""The runs behind the routes: what REST, AG-UI and MCP share. It knows nothing of requests."""
