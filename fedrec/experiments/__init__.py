"""Many runs on one data set: recipes by settings by seeds, their summary and the report."""
