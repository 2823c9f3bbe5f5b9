"""Runs laws on subjects: a search for each job, a process for each subject, pytest to spread the jobs."""
