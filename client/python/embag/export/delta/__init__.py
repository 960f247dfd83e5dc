"""Delta files: changes to the rows of a model that is being served.

A server stops at a delta that it cannot apply, and takes no later one. So each is checked here
against the model, and holds its rows as the model stores them.
"""
