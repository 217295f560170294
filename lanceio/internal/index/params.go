// Package index brings the vector and B-tree indexes of a Lance dataset up to date, in tasks that any process can run.
//
// A vector index is trained, encoded in shards and joined into segments. A B-tree is sorted in shards, and always joined
// into one segment, because Lance 13 answers from the stale entries of one whose rows another covers.
package index

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/btree"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/ivf"
)

// BTree is the one type of index that is not for vectors.
const BTree = "btree"

const maxPartitions = 1 << 16

var (
	types = []string{ivf.PQ, ivf.SQ, ivf.Flat, BTree}
	// officialTypes begin the names of those that only official Lance builds.
	officialTypes = []string{"fts", "full", "inverted", "hnsw", "ivf_hnsw", "ivf_rq", "bitmap", "label_list", "ngram", "zonemap", "bloom"}
)

// Params has the fields of lanceio.IndexParams.
type Params struct {
	Column     string `json:"column"`
	Type       string `json:"type"`
	Name       string `json:"name,omitempty"`
	Metric     string `json:"metric,omitempty"`
	Partitions int    `json:"partitions,omitempty"`
	SubVectors int    `json:"sub_vectors,omitempty"`
}

// Check refuses wrong settings and, if there is a schema, a column that they do not suit.
func Check(all []Params, columns *arrow.Schema) error {
	for i, p := range all {
		err := p.checkSettings()
		if err == nil && columns != nil {
			err = p.checkColumn(columns)
		}
		if err == nil && slices.ContainsFunc(all[:i], func(other Params) bool { return other.name() == p.name() }) {
			err = fmt.Errorf("an earlier one has the name %q too; give one of them another", p.name())
		}
		if err != nil {
			return failure.Invalid.Errorf("indexes[%d]: %w", i, err)
		}
	}
	return nil
}

// name defaults to the one that Lance gives.
func (p Params) name() string { return cmp.Or(p.Name, p.Column+"_idx") }

// family is the type that the records of its segments have.
func (p Params) family() string {
	if p.Type == BTree {
		return BTree
	}
	return anyVector
}

func (p Params) checkSettings() error {
	switch {
	case p.Column == "":
		return errors.New("column is required")
	case slices.ContainsFunc(officialTypes, func(start string) bool { return strings.HasPrefix(strings.ToLower(p.Type), start) }):
		return fmt.Errorf("type: only official Lance builds %s indexes, as with create_index in LanceDB; lanceflow builds %s", p.Type, strings.Join(types, ", "))
	case !slices.Contains(types, p.Type):
		return fmt.Errorf("type must be one of %s, not %q", strings.Join(types, ", "), p.Type)
	case strings.HasPrefix(p.Name, "__lance"):
		return fmt.Errorf("name: Lance keeps names such as %q for itself", p.Name)
	case p.Type == BTree && (p.Metric != "" || p.Partitions != 0 || p.SubVectors != 0):
		return errors.New("metric, partitions and sub_vectors are for vector indexes, not for a btree")
	case p.Metric != "" && !slices.Contains(ivf.Metrics, p.Metric):
		return fmt.Errorf("metric must be one of %s, not %q", strings.Join(ivf.Metrics, ", "), p.Metric)
	case p.Partitions < 0 || p.Partitions > maxPartitions:
		return fmt.Errorf("partitions must be from 1 to %d, not %d", maxPartitions, p.Partitions)
	case p.SubVectors < 0 || p.SubVectors > 0 && p.Type != ivf.PQ:
		return errors.New("sub_vectors must be positive, and is for ivf_pq alone")
	}
	return nil
}

func (p Params) checkColumn(columns *arrow.Schema) error {
	fields, found := columns.FieldsByName(p.Column)
	if !found {
		return fmt.Errorf("the table has no top-level column %q%s", p.Column, arrowx.Suggest(p.Column, arrowx.FieldNames(columns)))
	}
	t := fields[0].Type
	lists, isList := t.(*arrow.FixedSizeListType)
	switch {
	case p.Type == BTree && !btree.Takes(t):
		return fmt.Errorf("a btree takes integers, floats, strings, dates and times, but column %q is %s", p.Column, arrowx.FormatType(t))
	case p.Type == BTree:
	case !isList || !arrow.IsFloating(lists.Elem().ID()) || lists.Len() == 0:
		return fmt.Errorf("%s takes a fixed_size_list of floats, but column %q is %s", p.Type, p.Column, arrowx.FormatType(t))
	case p.SubVectors > 0 && int(lists.Len())%p.SubVectors != 0:
		return fmt.Errorf("sub_vectors must divide the %d dimensions of column %q, and %d does not", lists.Len(), p.Column, p.SubVectors)
	}
	return nil
}

// layout leaves unset what p does.
func (p Params) layout(column arrow.DataType) ivf.Layout {
	lists := column.(*arrow.FixedSizeListType)
	return ivf.Layout{
		Type: p.Type, Metric: p.Metric, Partitions: p.Partitions, SubVectors: p.SubVectors,
		Dims: int(lists.Len()), Width: lists.Elem().(arrow.FixedWidthDataType).Bytes(),
	}
}
