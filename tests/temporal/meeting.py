"""The review meeting example's parts, under names that the command line can load."""

from examples import review_meeting as example

example.TIMEOUT = 8  # Time enough for the two prompt experts on a busy machine.
review_meeting = example.review_meeting
security, performance, legal = example.experts
