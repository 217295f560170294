package lanceio_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/lanceio"
)

// points returns vectors that lie on a line, each at its id plus shift.
func points(from, to, shift int64) arrow.RecordBatch {
	return generate("id: int64, vector: fixed_size_list<float32, 4>", span(from, to), func(id int64) args {
		return args{"id": id, "vector": []int64{id + shift, 0, 0, 1}}
	})
}

func requireNearest(t *testing.T, uri string, position float64, want ...int64) {
	t.Helper()
	for _, bypass := range []bool{false, true} {
		found, err := oracle.LanceDB(t).Read("search", uri, args{"name": "vector", "vector": []float64{position, 0, 0, 1}, "limit": len(want), "bypass_index": bypass})
		require.NoError(t, err)
		require.Equal(t, want, numbers(found, "id"))
	}
}

func TestSharingADatasetWithOfficialLance(t *testing.T) {
	for i := range 12 {
		version, v2Names, weCreate := fileVersions[i%3], i/3%2 == 0, i/6 == 0
		t.Run(fmt.Sprint(version, v2Names, weCreate), func(t *testing.T) {
			uri, lancedb, stable := newURI(t), oracle.LanceDB(t), i%2 == 1
			if weCreate {
				write(t, uri, lanceio.Create, params{DataStorageVersion: version, EnableV2ManifestPaths: &v2Names, EnableStableRowIDs: stable}, points(0, 300, 0))
			} else {
				lancedb.Do(t, "create", uri, one(points(0, 300, 0)), args{"file_version": version, "v2_manifest_names": v2Names, "stable_row_ids": stable})
			}
			lancedb.Do(t, "append", uri, one(points(300, 320, 0)), nil)
			lancedb.Do(t, "scalar_index", uri, nil, args{"name": "id"})
			lancedb.Do(t, "vector_index", uri, nil, args{"name": "vector"})
			_, err := open(t, uri).UpdateConfig(t.Context(), map[string]string{"owner": "vision"})
			require.NoError(t, err)
			write(t, uri, lanceio.Append, params{}, points(320, 340, 0))
			write(t, uri, lanceio.AddColumns, params{}, doubled(span(0, 340)))

			for range 2 {
				require.ElementsMatch(t, []string{"id_idx", "vector_idx"}, lancedb.Indexes(t, uri))
				require.Equal(t, span(318, 322), where(t, lancedb, uri, "id >= 318 AND id < 322 AND twice = 2 * id"))
				requireNearest(t, uri, 319.6, 320, 319)
				arrowtest.RequireSame(t, lancedb.Dump(t, uri, 0), scanAll(t, uri))
				require.ElementsMatch(t, span(0, 340), numbers(scanAll(t, uri), "id"))
				d := open(t, uri)
				require.Equal(t, []any{version, stable, map[string]string{"owner": "vision"}}, []any{d.StorageVersion(), d.HasStableRowIDs(), d.Config()})
				compacts.run(t, uri)
			}
			require.Less(t, len(open(t, uri).Fragments()), 3)
		})
	}
}

func TestReplacingIndexedVectors(t *testing.T) {
	for _, stable := range []bool{false, true} {
		for _, fragments := range [][]uint64{{1}, {0, 1}} {
			uri := newURI(t)
			write(t, uri, lanceio.Create, params{MaxRowsPerFile: 150, EnableStableRowIDs: stable}, points(0, 300, 0))
			oracle.LanceDB(t).Do(t, "vector_index", uri, nil, args{"name": "vector"})
			w := plan(t, uri, lanceio.AddColumns, columns("vector: fixed_size_list<float32, 4>"), params{ReplaceColumns: true})
			for _, f := range fragments {
				w.addFile(t, f, arrowtest.Batches(project(tableOf(points(int64(f)*150, int64(f+1)*150, 1000)), "vector"))[0])
			}
			w.mustCommit(t)
			for range 2 {
				requireNearest(t, uri, 1200.1, 200, 201)
				if len(fragments) == 1 {
					requireNearest(t, uri, 200, 149, 148)
				} else {
					requireNearest(t, uri, 200, 0, 1)
				}
				compacts.run(t, uri)
			}
		}
	}
}

// TestStaleOfficialWriters has official Lance open the dataset before our commit and write after it.
// It may fail, as it does after its own commits of the same kind, but must not undo ours.
func TestStaleOfficialWriters(t *testing.T) {
	deletesInOurs := official{"delete", args{"where": "id = 11"}}
	updatesInOurs := official{"update", args{"where": "id = 11", "values": args{"name": "'changed'"}}}
	for _, lance := range []*oracle.Oracle{oracle.LanceDB(t), oracle.Pylance(t)} {
		for _, ours := range []string{"append", "config", "add", "replace", "replace and add"} {
			for _, theirs := range []official{appends, deletesInOurs, updatesInOurs, indexes, compacts, addsColumn} {
				if theirs.op == indexes.op && (ours == "replace and add" || ours == "replace" && lance.Name() == "pylance") {
					// Official Lance does not notice that the values it has indexed were replaced. See docs/lance.md.
					continue
				}
				t.Run(fmt.Sprint(lance.Name(), " ", theirs.op, " after ", ours), func(t *testing.T) {
					uri := newURI(t)
					write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10, DataStorageVersion: "2.0"}, people(0, 30))
					lance.Do(t, "hold", uri, nil, nil)
					switch ours {
					case "append":
						write(t, uri, lanceio.Append, params{}, people(30, 32))
					case "config":
						_, err := open(t, uri).UpdateConfig(t.Context(), map[string]string{"a": "b"})
						require.NoError(t, err)
					case "add":
						backfill(t, uri, params{}).mustCommit(t)
					default:
						rescore(t, uri, ours != "replace").mustCommit(t)
					}
					held := args{"held": true}
					maps.Copy(held, theirs.args)
					_, err := lance.Call(theirs.op, uri, theirs.data(), held)
					if theirs.op == "append" || theirs.op == "delete" {
						require.NoError(t, err)
					} else if err != nil {
						require.Regexp(t, "(?i)conflict", err.Error())
					}

					switch ours {
					case "append":
						require.Equal(t, span(30, 32), where(t, lance, uri, "score >= 300 AND score < 400"))
					case "config":
						require.Equal(t, map[string]string{"a": "b"}, open(t, uri).Config())
					case "add":
						requireBackfilled(t, uri)
					default:
						want := span(10, 20)
						if theirs.op == "delete" {
							want = slices.Delete(want, 1, 2)
						}
						require.Equal(t, want, where(t, oracle.LanceDB(t), uri, "score <= -10"))
					}
				})
			}
		}
	}
}

func TestOnS3WithFaults(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	bucket := server.Bucket(t)
	uri := bucket + "/some folder/data.lance"
	for i, fault := range []s3test.Fault{s3test.DropReply, s3test.Conflict, s3test.SlowDown, s3test.DropReply} {
		proxy, mode := server.Proxy(t, s3test.Times(1, fault, s3test.Request.IsCommit)), lanceio.Append
		if i == 0 {
			mode = lanceio.Create
		}
		d := write(t, uri, mode, params{StoreOptions: proxy.Options()}, people(int64(i)*5, int64(i+1)*5))
		require.Equal(t, []int{i + 1, 1}, []int{int(d.Version()), proxy.Faults()})
	}
	appends.run(t, uri)
	write(t, uri, lanceio.Append, params{}, people(20, 22))
	requireRows(t, uri, people(0, 20), people(100, 103), people(20, 22))

	careless := server.Proxy(t, s3test.Times(-1, s3test.IgnoreCondition, func(r s3test.Request) bool { return r.Conditional }))
	_, err := tryWrite(t.Context(), uri, lanceio.Append, params{StoreOptions: careless.Options()}, people(0, 1))
	requireKind(t, err, failure.Unsupported)
	require.EqualValues(t, 6, open(t, uri).Version())
}
