"""Runs laws on subjects: processes that hold a subject, a search for each job, workers to share the jobs."""
