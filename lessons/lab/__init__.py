"""The lab: the library, trained in a browser. docs/lab.md is its manual.

These modules run in Pyodide, and `worker.answer` is their way in. page/ has the pages that call it, and
publishing/lab.py puts both on the site.
"""
