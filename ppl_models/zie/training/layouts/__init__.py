"""How a matrix or a text is laid out as rows, contexts and minibatches."""
