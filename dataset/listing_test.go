package dataset

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/hive"
)

func listedPieces() (pieces []piece) {
	for _, file := range []input{
		{URI: "s3://b/é%3F", Path: "é?", Stamp: `"etag"`, Size: 1 << 40, Modified: -5},
		{URI: "s3://b/k=1/è", Path: "k=1/è", Modified: 1 << 60, Partition: hive.Values{"k": new("1"), "null": nil, "empty": new("")}},
		{URI: "s3://b/k=1/èè", Path: "k=1/èè", Partition: hive.Values{"k": new("1"), "null": nil, "empty": new("")}},
		{URI: "s3://b/k=2/a", Path: "k=2/a", Partition: hive.Values{"k": new("2"), "null": nil, "empty": nil}},
		{URI: "s3://b/z", Path: "z", Partition: hive.Values{}},
	} {
		pieces = append(pieces, piece{file, []format.Span{{End: 1}}, 1, file.Size})
	}
	return pieces
}

func TestAListingSurvivesJSON(t *testing.T) {
	want := Shard{shardData{Label: "five files", Listing: newListing(listedPieces()), Limit: 3}}
	data, err := json.Marshal(want)
	require.NoError(t, err)
	var got Shard
	require.NoError(t, json.Unmarshal(data, &got))
	require.Equal(t, want, got)
	pieces, err := got.pieces()
	require.NoError(t, err)
	require.Equal(t, listedPieces(), pieces)

	got.data.Limit++
	require.NotEqual(t, want.identity(false), got.identity(false))

	got.data.Listing.Packed[20]++
	_, err = got.pieces()
	require.ErrorIs(t, err, errDamagedListing)

	whole := encodeListing(listedPieces())
	for end := range whole {
		_, err := decodeListing(whole[:end])
		require.ErrorIs(t, err, errDamagedListing)
	}
}

func FuzzListing(f *testing.F) {
	f.Add(encodeListing(listedPieces()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if pieces, err := decodeListing(data); err == nil {
			again, err := decodeListing(encodeListing(pieces))
			require.NoError(t, err)
			require.Equal(t, encodeListing(pieces), encodeListing(again))
		}
	})
}
