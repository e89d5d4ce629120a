"""The records of data and covariates."""

from ppl_models.storage.version3_fields import fields

RECORDS = {
    "interactions": fields("matrix mask rows items covariates notes units item_features cell_covariates"),
    "corpus": fields("ids vocabulary metadata tokens offsets texts lengths_read starts token_covariates reading"),
    "reading": fields("splitter stop_words", code="tokenizer"),
    "covariate": fields("name levels mean scale kinds bounds"),
    "basis": fields("kind name variables columns usual weights knots shift"),
    "design": fields("bases terms fill_gaps redundant rescaling"),
    "rescaling": fields("positions means matrix"),
    "identification": fields("aliased empty_cells of_one_unit"),
    "cell covariate": fields("name position means scale reach"),
    "item features": fields("encoding values"),
    "matrix summary": fields("n_rows n_items n_nonzeros n_covariates unit has_signal"),
    "corpus summary": fields("n_documents vocabulary uses reading"),
    "part covariates": fields("encoding typical size_centre cells identification item_identifications"),
    "groups": fields("column levels shares"),
}
