"""The parts of a rule: cron text or an interval, and the days and windows that narrow it."""
