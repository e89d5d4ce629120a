"""The mixed membership skip-gram and its relatives: Foulds, "Mixed Membership Word Embeddings".

|                              | topics as softmaxes of vectors | topics as Dirichlet draws |
|------------------------------|--------------------------------|---------------------------|
| one topic for each word      | SkipGram                       | SkipGramTopicModel        |
| topics shared among words    | MMSG                           | MMSGTopicModel            |
"""
