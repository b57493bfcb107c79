"""Who may reach the dashboard, what they may change, and which secrets they never see."""
