"""Decides when runs start: by timetables, by assets' updates, and for a backfill."""
