package pipeline

// Maintain is a stage that looks after a Lance dataset, and does only what is due.
type Maintain struct {
	URI     string   `json:"uri"`
	Compact *Compact `json:"compact,omitempty"`
	Indexes []Index  `json:"indexes,omitempty"`
	Cleanup *Cleanup `json:"cleanup,omitempty"`
}

// Compact joins small fragments, and drops deleted rows.
type Compact struct {
	// TargetRows and TargetBytes are the most that a joined fragment holds. The defaults are 1,048,576 and 2 GiB.
	TargetRows  int64 `json:"target_rows,omitempty"`
	TargetBytes Size  `json:"target_bytes,omitempty"`
}

// Index is one that the table is to have. A setting that is unset is left as an existing index has it, or else gets Lance's default.
type Index struct {
	Column string `json:"column"`
	// Type is ivf_pq, ivf_sq, ivf_flat or btree.
	Type string `json:"type"`
	// Name defaults to that of the column's index of this family, or else to COLUMN_idx.
	Name string `json:"name,omitempty"`
	// Metric is l2, cosine or dot.
	Metric     string `json:"metric,omitempty"`
	Partitions int    `json:"partitions,omitempty"`
	SubVectors int    `json:"sub_vectors,omitempty"`
}

// Cleanup removes the versions that neither field spares, with the files that only they name.
type Cleanup struct {
	// OlderThan spares younger versions. The default is 7 days, or none if KeepVersions is set.
	OlderThan *Duration `json:"older_than,omitempty"`
	// KeepVersions spares so many of the latest.
	KeepVersions int `json:"keep_versions,omitempty"`
}

// Maintenance counts what a maintain stage did.
type Maintenance struct {
	FragmentsRemoved int `json:"fragments_removed"`
	FragmentsAdded   int `json:"fragments_added"`
	// RowsPurged are the deleted rows that no longer take up space.
	RowsPurged int64 `json:"rows_purged"`
	// GroupsLeft are the groups of fragments that someone changed meanwhile, which wait for the next run.
	GroupsLeft      int   `json:"groups_left"`
	VersionsRemoved int   `json:"versions_removed"`
	FilesRemoved    int   `json:"files_removed"`
	BytesRemoved    int64 `json:"bytes_removed"`
	// Indexes are those that changed.
	Indexes []IndexWork `json:"indexes,omitempty"`
}

// IndexWork is what a maintain stage did to an index.
type IndexWork struct {
	Name string `json:"name"`
	// Action is built, rebuilt (for other settings), retrained, extended (by rows) or tidied (of small segments or dead entries).
	Action string `json:"action"`
	// RowsIndexed were read from the table. RowsLeftOut were too, but had no vector that is whole and finite.
	RowsIndexed int64 `json:"rows_indexed"`
	RowsLeftOut int64 `json:"rows_left_out"`
	Segments    int   `json:"segments"`
}
