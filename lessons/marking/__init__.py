"""Handing out exercises, and marking them. `course.py export` and `course.py grade` are the ways in.

A submission's files (files.py) are read as Python (scripts.py, notebooks.py), and one is chosen for each
exercise (choosing.py).

An answer runs in a process of its own (runner.py), which is sent inputs and sends back numbers. What those
should be is known only to the process that judges them (judging.py). The grader confines each runner
(confining.py), and gets its cases from Hypothesis and the solutions (generating.py). A students' pack holds
recorded cases, and so needs no solution.
"""
