"""Variables from outside the database: env files, `${NAME}`, and hiding their secrets."""
