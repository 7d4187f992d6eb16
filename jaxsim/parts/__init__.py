"""Schedules, gains, exploration and random streams: what methods are made of."""
