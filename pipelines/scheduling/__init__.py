"""Jobs on schedules, served by Prefect."""
