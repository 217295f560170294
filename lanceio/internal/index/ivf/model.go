// Package ivf writes Lance's vector indexes, which group rows by their nearest centroid, and store a code for each.
package ivf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/zeebo/xxh3"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// The types of index, and the metrics.
const (
	Flat = "ivf_flat"
	SQ   = "ivf_sq"
	PQ   = "ivf_pq"

	L2     = "l2"
	Cosine = "cosine"
	Dot    = "dot"
)

// Metrics are in the order in which Lance numbers them.
var Metrics = []string{L2, Cosine, Dot}

const (
	centroidsFile = "index.idx"
	codesFile     = "auxiliary.idx"
	idColumn      = "_rowid"
	// codeWords is how many a byte of a PQ code chooses from.
	codeWords = 256

	// Our own metadata: how many vectors the model was trained on, and how many rows the segment was built from.
	sampledKey = "lanceflow:sampled"
	rowsKey    = "lanceflow:rows"
)

// tensorWidths are those of Lance's types of float, by number.
var tensorWidths = []int{0, 2, 4, 8}

// Layout is the settings of an index, for vectors of Dims floats with Width bytes each.
type Layout struct {
	Type, Metric           string
	Dims, Width            int
	Partitions, SubVectors int
}

// CodeBytes is the size of a row's code.
func (l Layout) CodeBytes() int {
	return map[string]int{Flat: l.Dims * l.Width, SQ: l.Dims, PQ: l.SubVectors}[l.Type]
}

func (l Layout) codeField() arrow.Field {
	item := arrow.PrimitiveTypes.Uint8
	if l.Type == Flat {
		item = map[int]arrow.DataType{2: arrow.FixedWidthTypes.Float16, 4: arrow.PrimitiveTypes.Float32, 8: arrow.PrimitiveTypes.Float64}[l.Width]
	}
	name := map[string]string{Flat: "flat", SQ: "__sq_code", PQ: "__pq_code"}[l.Type]
	return arrow.Field{Name: name, Type: arrow.FixedSizeListOf(int32(l.CodeBytes()/item.(arrow.FixedWidthDataType).Bytes()), item), Nullable: true}
}

// Details is what a segment's record says of it.
func (l Layout) Details() *tablepb.VectorDetails {
	details := &tablepb.VectorDetails{Metric: int32(slices.Index(Metrics, l.Metric))}
	switch l.Type {
	case PQ:
		details.Product = &tablepb.VectorDetails_Quantizer{Bits: 8, SubVectors: uint32(l.SubVectors)}
	case SQ:
		details.Scalar = &tablepb.VectorDetails_Quantizer{Bits: 8}
	default:
		details.Flat = &tablepb.VectorDetails_Quantizer{}
	}
	return details
}

// LayoutIn is the reverse of [Layout.Details], as far as that goes. It may give a type that we do not build.
// Older releases of Lance leave the details empty.
func LayoutIn(stored []byte) (l Layout) {
	var details tablepb.VectorDetails
	if len(stored) == 0 || proto.Unmarshal(stored, &details) != nil {
		return l
	}
	if metric := int(details.Metric); metric >= 0 && metric < len(Metrics) {
		l.Metric = Metrics[metric]
	}
	switch {
	case details.Product != nil:
		l.Type, l.SubVectors = productType(int(details.Product.Bits)), int(details.Product.SubVectors)
	case details.Scalar != nil:
		l.Type = SQ
	case details.Flat != nil:
		l.Type = Flat
	case details.Rabit != nil:
		l.Type = "ivf_rq"
	}
	if details.Hnsw != nil {
		l.Type = "ivf_hnsw" + strings.TrimPrefix(l.Type, "ivf")
	}
	return l
}

// productType tells PQ with shorter codes from ours.
func productType(bits int) string {
	if bits == 0 || bits == 8 {
		return PQ
	}
	return fmt.Sprintf("%s_%dbit", PQ, bits)
}

// Model is what training finds. Segments with equal models can be merged without their vectors.
type Model struct {
	Layout
	// Sampled is 0 for a model of official Lance's.
	Sampled int64

	// The codebook of PQ runs by sub-vector, word and component. SQ has bounds instead.
	centroids, codebook []float32
	bounds              bounds
}

type bounds struct {
	Start float64 `json:"start"`
	End   float64 `json:"end"`
}

// Digest is equal for equal models.
func (m *Model) Digest() string {
	return fmt.Sprint(m.Layout, m.bounds, xxh3.Hash(arrow.GetBytes(m.centroids)), xxh3.Hash(arrow.GetBytes(m.codebook)))
}

// heading is the metadata lance:index.
type heading struct {
	Type   string `json:"type"`
	Metric string `json:"distance_type"`
}

// quantizer is the metadata storage_metadata, with the keys of all types.
type quantizer struct {
	Dim     int     `json:"dim,omitempty"`
	NumBits int     `json:"num_bits,omitempty"`
	Bounds  *bounds `json:"bounds,omitempty"`

	CodebookPosition int   `json:"codebook_position,omitempty"`
	Bits             int   `json:"nbits,omitempty"`
	SubVectors       int   `json:"num_sub_vectors,omitempty"`
	Dimension        int   `json:"dimension,omitempty"`
	InlineCodebook   []int `json:"codebook_tensor,omitzero"`
	Transposed       bool  `json:"transposed,omitempty"`
}

func jsonOf(value any) string {
	text, _ := json.Marshal(value) // bounds are finite
	return string(text)
}

func (m *Model) tensor(values []float32) *tablepb.Tensor {
	return &tablepb.Tensor{Type: int32(slices.Index(tensorWidths, m.Width)), Shape: []uint32{uint32(len(values) / m.Dims), uint32(m.Dims)}, Data: narrow(nil, values, m.Width)}
}

func (m *Model) writeCentroids(ctx context.Context, to indexfile.Files) (int64, error) {
	metadata := arrow.MetadataFrom(map[string]string{
		"lance:ivf": "1", "lance:index": jsonOf(heading{strings.ToUpper(m.Type), m.Metric}), "lance:flat": jsonOf(make([]string, m.Partitions)),
	})
	file, err := to.Create(ctx, centroidsFile, arrow.NewSchema([]arrow.Field{{Name: "__flat_marker", Type: arrow.PrimitiveTypes.Uint64}}, &metadata), 0)
	if err != nil {
		return 0, err
	}
	defer file.Abort()
	buffer, err := proto.Marshal(&tablepb.Partitions{Offsets: make([]uint64, m.Partitions), Lengths: make([]uint32, m.Partitions), Centroids: m.tensor(m.centroids)})
	if err != nil {
		return 0, err
	}
	return file.Close(buffer)
}

func (m *Model) codesSchema(rows int64) *arrow.Schema {
	settings := map[string]quantizer{
		Flat: {Dim: m.Dims},
		SQ:   {Dim: m.Dims, NumBits: 8, Bounds: &m.bounds},
		PQ:   {CodebookPosition: 2, Bits: 8, SubVectors: m.SubVectors, Dimension: m.Dims, InlineCodebook: []int{}, Transposed: true},
	}[m.Type]
	metadata := arrow.MetadataFrom(map[string]string{
		"lance:ivf": "1", "distance_type": m.Metric, "storage_metadata": jsonOf([]string{jsonOf(settings)}),
		sampledKey: strconv.FormatInt(m.Sampled, 10), rowsKey: strconv.FormatInt(rows, 10),
	})
	return arrow.NewSchema([]arrow.Field{{Name: idColumn, Type: arrow.PrimitiveTypes.Uint64, Nullable: true}, m.codeField()}, &metadata)
}

// Summary is what a segment's files say of it.
type Summary struct {
	// Model is nil if we cannot add to it.
	Model *Model
	// Rows is how many it was built from, as far as is known, and Entries how many it lists.
	Rows, Entries int64
}

// ReadHeading reads only a segment's type, which may be one that we do not build, its metric and its sub-vectors.
// With an error, it returns those that it has found.
func ReadHeading(ctx context.Context, segment indexfile.Files) (Layout, error) {
	file, err := segment.Open(ctx, centroidsFile)
	if err != nil {
		return Layout{}, err
	}
	defer file.Close()
	l := headingOf(file)
	if l.Type != PQ {
		return l, nil
	}
	codes, err := openCodes(ctx, segment)
	if err != nil {
		return l, err
	}
	defer codes.Close()
	l.Type, l.SubVectors = productType(codes.quantizer.Bits), codes.quantizer.SubVectors
	return l, nil
}

func headingOf(file *indexfile.Reader) Layout {
	var h heading
	_ = json.Unmarshal([]byte(file.Metadata("lance:index")), &h) // a type of "" is one that we do not build
	return Layout{Type: strings.ToLower(h.Type), Metric: strings.ToLower(h.Metric)}
}

// Read reads a segment's model.
func Read(ctx context.Context, segment indexfile.Files) (summary Summary, _ error) {
	centroids, err := segment.Open(ctx, centroidsFile)
	if err != nil {
		return summary, err
	}
	defer centroids.Close()
	named := headingOf(centroids)
	if !slices.Contains([]string{Flat, SQ, PQ}, named.Type) || !slices.Contains(Metrics, named.Metric) {
		return summary, nil
	}
	codes, err := openCodes(ctx, segment)
	if err != nil {
		return summary, err
	}
	defer codes.Close()
	summary.Rows, _ = strconv.ParseInt(codes.Metadata(rowsKey), 10, 64)
	summary.Rows, summary.Entries = max(summary.Rows, codes.Rows()), codes.Rows()

	var partitions tablepb.Partitions
	buffers, err := centroids.GlobalBuffers(ctx)
	if err != nil || len(buffers) == 0 || proto.Unmarshal(buffers[0], &partitions) != nil {
		return summary, cmp.Or(err, damaged(segment, centroidsFile))
	}
	summary.Model = modelOf(named, partitions.Centroids, codes)
	return summary, nil
}

func damaged(segment indexfile.Files, name string) error {
	return failure.BadInput.Errorf("%s does not describe its partitions", segment.Store.URI(segment.Prefix+name))
}

func modelOf(named Layout, centroids *tablepb.Tensor, codes *codes) *Model {
	shape, kind := centroids.GetShape(), int(centroids.GetType())
	if len(shape) != 2 || kind < 1 || kind >= len(tensorWidths) || shape[0] == 0 || shape[1] == 0 {
		return nil
	}
	q := codes.quantizer
	m := &Model{Layout: Layout{named.Type, named.Metric, int(shape[1]), tensorWidths[kind], int(shape[0]), q.SubVectors}}
	m.centroids = widen(nil, centroids.Data, m.Width)
	m.Sampled, _ = strconv.ParseInt(codes.Metadata(sampledKey), 10, 64)
	switch m.Type {
	case SQ:
		if q.NumBits != 8 || q.Bounds == nil {
			return nil
		}
		m.bounds = *q.Bounds
	case PQ:
		var codebook tablepb.Tensor
		place := q.CodebookPosition - 1
		if q.Bits != 8 || q.SubVectors < 1 || m.Dims%q.SubVectors != 0 || place < 0 || place >= len(codes.buffers) || proto.Unmarshal(codes.buffers[place], &codebook) != nil {
			return nil
		}
		if m.codebook = widen(nil, codebook.Data, m.Width); len(m.codebook) != codeWords*m.Dims {
			return nil
		}
	}
	if len(m.centroids) != m.Partitions*m.Dims || !codes.fit(m.Layout) {
		return nil
	}
	return m
}

// codes is an open file of them.
type codes struct {
	*indexfile.Reader
	buffers    [][]byte
	partitions tablepb.Partitions
	quantizer  quantizer
}

func openCodes(ctx context.Context, segment indexfile.Files) (_ *codes, err error) {
	c := &codes{}
	if c.Reader, err = segment.Open(ctx, codesFile); err != nil {
		return nil, err
	}
	var settings []string
	if c.buffers, err = c.GlobalBuffers(ctx); err == nil {
		if json.Unmarshal([]byte(c.Metadata("storage_metadata")), &settings) != nil || len(settings) == 0 || len(c.buffers) == 0 ||
			errors.Join(json.Unmarshal([]byte(settings[0]), &c.quantizer), proto.Unmarshal(c.buffers[0], &c.partitions)) != nil {
			err = damaged(segment, codesFile)
		}
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// fit reports whether the file has a layout's columns, and its partitions in order.
func (c *codes) fit(l Layout) bool {
	var rows uint64
	for i, length := range c.partitions.Lengths {
		if length > 0 && (i >= len(c.partitions.Offsets) || c.partitions.Offsets[i] != rows) {
			return false
		}
		rows += uint64(length)
	}
	want, ids := l.codeField(), c.Schema().Column(idColumn)
	column := c.Schema().Column(want.Name)
	return rows == uint64(c.Rows()) && len(c.partitions.Lengths) == l.Partitions && ids != nil && ids.Type.ID() == arrow.UINT64 &&
		column != nil && arrowx.SameType(column.Type, want.Type)
}
