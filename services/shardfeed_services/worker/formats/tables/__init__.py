"""Record batches to fields, for every format of tables. Only `options` may be imported before pyarrow is found."""
