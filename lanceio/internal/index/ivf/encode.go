package ivf

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/kmeans"
)

// blockBytes of vectors are encoded together, and stay in the cache meanwhile.
const blockBytes = 256 << 10

// Encoder makes a segment in memory.
type Encoder struct {
	*Model
	partitions *kmeans.Finder
	words      []*kmeans.Finder

	// block has the vectors of the last ids, which have no partitions yet.
	block   []float32
	matches []kmeans.Match

	rows    int64
	ids     []uint64
	codes   []byte
	members [][]uint32
}

// NewEncoder makes room for so many rows.
func (m *Model) NewEncoder(rows int64) *Encoder {
	blockRows := max(blockBytes/(4*m.Dims), 16) &^ 3
	e := &Encoder{
		Model: m, partitions: kmeans.NewFinder(kmeans.Packed(m.centroids, m.Dims), m.Metric == Dot),
		block: make([]float32, 0, blockRows*m.Dims), matches: make([]kmeans.Match, blockRows),
		ids: make([]uint64, 0, rows), codes: make([]byte, 0, rows*int64(m.CodeBytes())), members: make([][]uint32, m.Partitions),
	}
	if m.Type == PQ {
		for words := range slices.Chunk(m.codebook, len(m.codebook)/m.SubVectors) {
			e.words = append(e.words, kmeans.NewFinder(kmeans.Packed(words, m.Dims/m.SubVectors), false))
		}
	}
	return e
}

// Add encodes the usable vectors of a column.
func (e *Encoder) Add(column arrow.Array, ids []uint64) {
	e.rows += int64(len(ids))
	e.eachUsable(column, func(row int, stored []byte, vector []float32) {
		switch {
		case e.Type == SQ:
			e.appendScaled(vector)
		case e.Type == Flat && e.Metric == Cosine:
			e.codes = narrow(e.codes, vector, e.Width)
		case e.Type == Flat:
			e.codes = append(e.codes, stored...)
		}
		if e.ids, e.block = append(e.ids, ids[row]), append(e.block, vector...); len(e.block) == cap(e.block) {
			e.placeBlock()
		}
	})
}

func (e *Encoder) appendScaled(vector []float32) {
	span := e.bounds.End - e.bounds.Start
	for _, value := range vector {
		var code byte
		if place := (float64(value) - e.bounds.Start) * 255 / span; span > 0 && place >= 255 {
			code = 255
		} else if span > 0 && place > 0 {
			code = byte(place)
		}
		e.codes = append(e.codes, code)
	}
}

func (e *Encoder) placeBlock() {
	block := kmeans.Packed(e.block, e.Dims)
	first, matches := len(e.ids)-block.Rows, e.matches[:block.Rows]
	e.partitions.Nearest(block, matches)
	for row, match := range matches {
		e.members[match.Centroid] = append(e.members[match.Centroid], uint32(first+row))
	}
	if e.block = e.block[:0]; e.Type != PQ || block.Rows == 0 {
		return
	}
	if e.Metric != Dot {
		e.subtractCentroids(block, matches)
	}
	e.codes = e.codes[:len(e.ids)*e.SubVectors]
	for n, words := range e.words {
		words.Nearest(block.Stretch(n, e.Dims/e.SubVectors), matches)
		for row, match := range matches {
			e.codes[(first+row)*e.SubVectors+n] = byte(match.Centroid)
		}
	}
}

// Write stores the segment.
func (e *Encoder) Write(ctx context.Context, to indexfile.Files) (indexfile.Written, error) {
	e.placeBlock()
	size := e.CodeBytes()
	return e.write(ctx, to, e.rows, func(partition int, add func(id uint64, code []byte)) error {
		for _, row := range e.members[partition] {
			add(e.ids[row], e.codes[int(row)*size:][:size])
		}
		return nil
	})
}
