"""The AG-UI protocol, for chat front ends."""
