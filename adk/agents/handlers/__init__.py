"""The interface that handlers see, and running their hooks. Stock handlers are in `middleware`.

Each module imports only those listed after it.

hooks       runs the hooks that get the state, each as a step
wrappers    runs a model or tool call inside the `wrap_` hooks
handler     Handler and ToolRequest
state       AgentState
data        `state.data` and `request.cache`
tokens      estimates the size of a request
"""
