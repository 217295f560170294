package manifest

import (
	"math/bits"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

const (
	flagDeletions = 1 << iota
	flagStableRowIDs
	flagEarlyV2
	flagConfig
	flagBases
	flagNoTransactionFiles
	firstUnknownFlag
)

// laterFeatures names the flag bits that we know of but do not implement.
var laterFeatures = map[int]string{
	6: "data overlay files", 7: "covering indexes", 8: "mixed file versions", 9: "fragment reuse", 10: "fragment reuse",
	11: "spilled row lineage", 12: "a fragment tree", 13: "independent covering fields", 14: "managed blobs",
	15: "non-reusable field ids", 16: "zone seeds", 17: "object metadata", 18: "row-address indexes",
}

// HasStableRowIDs reports whether rows keep their ids when they move.
func (m *Manifest) HasStableRowIDs() bool { return m.ReaderFlags&flagStableRowIDs != 0 }

// CheckReadable refuses a version that needs a feature that we lack.
func (m *Manifest) CheckReadable() error {
	if err := checkFlags(m.ReaderFlags, "reading"); err != nil {
		return err
	}
	_, err := m.StorageVersion()
	return err
}

// CheckWritable refuses a version that we cannot safely build on.
func (m *Manifest) CheckWritable() error {
	if err := m.CheckReadable(); err != nil {
		return err
	}
	return checkFlags(m.WriterFlags, "writing to")
}

func checkFlags(flags uint64, action string) error {
	unknown := flags &^ (firstUnknownFlag - 1)
	if unknown == 0 {
		return nil
	}
	bit := bits.TrailingZeros64(unknown)
	feature, ok := laterFeatures[bit]
	if !ok {
		feature = "an unknown feature"
	}
	return failure.Unsupported.Errorf("%s a dataset with %s (feature flag %d) is not supported", action, feature, uint64(1)<<bit)
}

func (m *Manifest) setFlags() {
	flags := m.ReaderFlags & flagStableRowIDs
	if slices.ContainsFunc(m.Fragments, func(f *tablepb.Fragment) bool { return f.Deletions != nil }) {
		flags |= flagDeletions
	}
	if len(m.Bases) > 0 {
		flags |= flagBases
	}
	m.ReaderFlags, m.WriterFlags = flags, flags
	if len(m.Config) > 0 {
		m.WriterFlags |= flagConfig
	}
}
