"""Alerts, pings and mail. Each is a job, added in the transaction that saw its cause.

Every address has a built-in command task of its own, which a node makes from settings that it
trusts and keeps only in memory. A job names that task and carries just the text, so its row holds
no secret, and a row that someone else inserts can reach no address of its own choosing.
"""
