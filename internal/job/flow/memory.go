package flow

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// leafBytes is what a stored column needs of max_buffered_bytes: its buffers in a reader, in a few batches and in a writer,
// whose pages would otherwise be so small that their descriptions outgrow them.
const leafBytes = 128 << 10

// checkMemory refuses a stage whose shards could not stay within max_buffered_bytes, and says what would do.
func (d *Draft) checkMemory(largest dataset.StoredBatch) error {
	bound := int64(d.Stage.Write.IO.MaxBufferedBytes)
	leaves := max(countLeaves(d.Source.Schema().Fields()), countLeaves(d.Rows.Fields()))
	switch {
	case bound == 0:
	case leaves*leafBytes > bound:
		return failure.Invalid.Errorf("%d columns, counting those within others, need write.io.max_buffered_bytes of at least %dMiB, and it is %s: raise it, or read fewer columns",
			leaves, mebibytes(leaves*leafBytes), humanize.IBytes(uint64(bound)))
	case largest.Bytes > bound:
		return failure.Invalid.Errorf("%s has a record batch that is read whole, and needs write.io.max_buffered_bytes of at least %dMiB, but it is %s: raise it, or write smaller batches",
			largest.URI, mebibytes(largest.Bytes), humanize.IBytes(uint64(bound)))
	}
	return nil
}

func mebibytes(size int64) int64 { return (size + 1<<20 - 1) >> 20 }

func countLeaves(fields []arrow.Field) (count int64) {
	for _, field := range fields {
		if nested, ok := field.Type.(arrow.NestedType); ok {
			count += countLeaves(nested.Fields())
		} else {
			count++
		}
	}
	return count
}
