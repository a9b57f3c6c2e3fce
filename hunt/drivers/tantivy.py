import tantivy


class Store:
    def __init__(self) -> None:
        fields = tantivy.SchemaBuilder()
        fields.add_text_field("k", tokenizer_name="raw")
        fields.add_text_field("v", stored=True)
        self.index = tantivy.Index(fields.build(), "/data")
        self.index.config_reader("manual")
        self.writer = self.index.writer(num_threads=1)

    def get(self, key: str) -> str | None:
        self.index.reload()
        searcher = self.index.searcher()
        hits = searcher.search(tantivy.Query.term_query(self.index.schema, "k", key)).hits
        return ",".join(searcher.doc(address)["v"][0] for _, address in hits)

    def write(self, changes: dict[str, str | None]) -> None:
        for key, value in changes.items():
            self.writer.delete_documents_by_term("k", key)
            if value:
                self.writer.add_document(tantivy.Document(k=key, v=value))
        self.writer.commit()

    def close(self) -> None:
        self.writer.wait_merging_threads()
