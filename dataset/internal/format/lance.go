package format

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/discover"
	"github.com/lanceflow/lanceflow/internal/failure"
)

// ErrNoTable matches the error of opening a dataset or version that does not exist.
var ErrNoTable = errors.New("no such dataset")

var errNoLance = failure.Unsupported.Errorf("this build cannot read Lance sources")

// Table is one version of a Lance dataset.
type Table struct{}

// TableFragment describes a fragment.
type TableFragment struct {
	ID          uint64
	Rows, Bytes int64
	Deletions   string
}

// OpenTable reads a manifest.
func OpenTable(context.Context, discover.Locator, string, uint64, string) (*Table, error) {
	return nil, errNoLance
}

// OpenLanceFile reads a standalone data file's footer.
func OpenLanceFile(context.Context, Input) (File, error) { return nil, errNoLance }

func (*Table) URI() string                         { return "" }
func (*Table) Version() uint64                     { return 0 }
func (*Table) Schema() *arrow.Schema               { return nil }
func (*Table) Fragments() []TableFragment          { return nil }
func (*Table) Fragment(uint64) (File, error)       { return nil, errNoLance }
func (*Table) Fingerprint(uint64, []string) string { return "" }
func (*Table) Check([]string) error                { return errNoLance }
func (*Table) LiveRows(context.Context, uint64, []Span) ([]int64, error) {
	return nil, errNoLance
}
