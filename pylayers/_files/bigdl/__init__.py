"""The files that BigDL's ``saveModule`` writes."""
