"""An exception as data, and the copy that is made of that data, live and on replay alike.

Stored data never chooses code to import or run: a stored name only picks among the classes that
are loaded, and no constructor of theirs is called. Nothing is stored that the exception's message
does not show, unless its class says so, because what a message leaves out may be a secret.
"""
