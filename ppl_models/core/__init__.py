"""What both model families share: errors, labels, priors, scores, vectors and views."""
