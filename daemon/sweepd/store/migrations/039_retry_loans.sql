-- A retry borrows from its run from the start, since a later retry may have to look past it.
INSERT OR IGNORE INTO loans (lender, borrower)
SELECT runs.id, definitions.run FROM definitions JOIN runs
    ON runs.id = iif(json_valid(json), json_extract(json, '$.retry_of'), NULL);
