"""Report sections for the study tasks, each built with `common.create_study_section`."""
