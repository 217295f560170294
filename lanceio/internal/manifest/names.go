package manifest

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// The folders of a dataset.
const (
	VersionsDir     = "_versions"
	TransactionsDir = "_transactions"
	DeletionsDir    = "_deletions"
	IndexesDir      = "_indices"
	DataDir         = "data"
)

// Naming is a way to name manifest files. A dataset must use only one.
type Naming int

const (
	// V2 counts down from the largest number, so that a listing starts with the latest version.
	V2 Naming = iota
	// V1 is the plain version number.
	V1
)

const v2Digits = 20

// Key returns where a version's manifest lies within the dataset.
func (n Naming) Key(version uint64) string {
	if n == V1 {
		return fmt.Sprintf("%s/%d.manifest", VersionsDir, version)
	}
	return fmt.Sprintf("%s/%0*d.manifest", VersionsDir, v2Digits, math.MaxUint64-version)
}

// ParseKey is the inverse of [Naming.Key]. It rejects hints, temporary files and detached versions.
func ParseKey(key string) (version uint64, naming Naming, ok bool) {
	digits := strings.TrimSuffix(strings.TrimPrefix(key, VersionsDir+"/"), ".manifest")
	version, err := strconv.ParseUint(digits, 10, 64)
	naming = V1
	if len(digits) == v2Digits {
		version, naming = math.MaxUint64-version, V2
	}
	return version, naming, err == nil && naming.Key(version) == key
}

// TransactionName returns the name of a transaction's file.
func TransactionName(readVersion uint64, uuid string) string {
	return fmt.Sprintf("%d-%s.txn", readVersion, uuid)
}

// ParseTransactionName is the inverse of [TransactionName].
func ParseTransactionName(name string) (readVersion uint64, uuid string, ok bool) {
	number, uuid, _ := strings.Cut(strings.TrimSuffix(name, ".txn"), "-")
	readVersion, err := strconv.ParseUint(number, 10, 64)
	return readVersion, uuid, err == nil && TransactionName(readVersion, uuid) == name
}

// DeletionKey returns where a fragment's deletion file lies within its dataset.
func DeletionKey(f *tablepb.Fragment) string {
	extension := "arrow"
	if f.Deletions.Kind == tablepb.DeletionFile_ROARING {
		extension = "bin"
	}
	return fmt.Sprintf("%s/%d-%d-%d.%s", DeletionsDir, f.Id, f.Deletions.ReadVersion, f.Deletions.Id, extension)
}
