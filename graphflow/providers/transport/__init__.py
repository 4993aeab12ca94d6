"""Signing in to a model server and sending to it. It knows no API's requests or replies."""
