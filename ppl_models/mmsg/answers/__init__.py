"""What reads the topics: tables, passages, prevalence, effects, stability and scores."""
