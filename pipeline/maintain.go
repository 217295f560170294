package pipeline

// Maintain is a stage that looks after a Lance dataset, and does only what is due.
type Maintain struct {
	URI     string   `json:"uri"`
	Compact *Compact `json:"compact,omitempty"`
	Cleanup *Cleanup `json:"cleanup,omitempty"`
}

// Compact joins small fragments, and drops deleted rows.
type Compact struct {
	// TargetRows and TargetBytes are the most that a joined fragment holds. The defaults are 1,048,576 and 2 GiB.
	TargetRows  int64 `json:"target_rows,omitempty"`
	TargetBytes Size  `json:"target_bytes,omitempty"`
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
}
