package parquet

import (
	"fmt"
	"slices"
	"strings"
)

// writer identifies the program that wrote a file, for the sake of its known faults.
type writer struct {
	name    string
	version [3]int
}

// parseWriter parses text such as "parquet-mr version 1.8.2 (build c652)". A missing version is the oldest.
func parseWriter(createdBy string) (w writer) {
	name, version, _ := strings.Cut(createdBy, " version ")
	w.name = name
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &w.version[0], &w.version[1], &w.version[2])
	return w
}

// before reports whether the writer is of the given family and older than a version.
func (w writer) before(family string, version ...int) bool {
	return strings.HasPrefix(w.name, family) && slices.Compare(w.version[:len(version)], version) < 0
}
