package lanceio_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

func BenchmarkScan(b *testing.B) {
	const rows = 200_000
	uri := newURI(b)
	write(b, uri, lanceio.Create, params{}, people(0, rows))
	oracle.LanceDB(b).Do(b, "delete", uri, nil, args{"where": "id % 10 = 0"})
	for version, name := range []string{"whole", "deletions"} {
		d := open(b, uri, lanceio.AtVersion(uint64(version+1)))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				reader, err := d.Scan(b.Context(), lanceio.ScanOptions{RowAddress: true, Allocator: arrowx.Pool})
				require.NoError(b, err)
				for reader.Next() {
				}
				require.NoError(b, reader.Err())
				reader.Release()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/rows, "ns/row")
		})
	}
}

func BenchmarkManyFragments(b *testing.B) {
	uri := newURI(b)
	write(b, uri, lanceio.Create, params{}, people(0, 10))
	forge(b, uri, func(m *manifest.Manifest) {
		for id := uint64(1); id < 100_000; id++ {
			m.Fragments = append(m.Fragments, &tablepb.Fragment{Id: id, PhysicalRows: 10, Files: m.Fragments[0].Files})
		}
	})
	b.Run("open", func(b *testing.B) {
		for b.Loop() {
			open(b, uri)
		}
	})
	b.Run("append", func(b *testing.B) {
		for b.Loop() {
			write(b, uri, lanceio.Append, params{}, people(0, 10))
		}
	})
	added := 0
	b.Run("add columns over an append", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			added++
			w := plan(b, uri, lanceio.AddColumns, columns(fmt.Sprintf("c%d: int8", added)), params{})
			write(b, uri, lanceio.Append, params{}, people(0, 10))
			b.StartTimer()
			w.mustCommit(b)
		}
	})
}
