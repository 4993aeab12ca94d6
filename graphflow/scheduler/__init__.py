"""Runs a compiled Chain, Graph or Workflow. Start reading at `execution`.

Each module imports only those below it:

    graph_work   the graph as the work of a step, and whether a stored run still fits it
    execution    one execution of a plan, which moves values along the edges
    readiness    which nodes may start
    plan         the nodes and edges that the compiler makes
    works        the steps that a graph adds to the user's: routes, `pre`, `post`
    fan_in       the stages that make one input of several values
    stages       what is done to a value on its way through a node
"""
