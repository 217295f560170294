// Package lanceio reads and writes Lance datasets and files in pure Go.
//
// A dataset is a folder, local or in an object store, with numbered versions. Each version lists fragments: runs of
// rows whose columns lie in one or more immutable data files. File versions 2.0, 2.1 and 2.2 are supported, and a
// dataset can be shared with official Lance, concurrent writers included.
//
// # Reading
//
// [Open] pins one version, and [Dataset.Scan] streams its rows as Arrow batches.
//
// # Writing
//
// [Write] creates, overwrites, appends to or adds columns to a dataset in one call.
//
// To spread a write over many machines, make a [WritePlan] with [PlanWrite] and send it to each as JSON. Each writes
// data files with [WritePlan.NewWriter] or [WritePlan.NewColumnWriter] and sends back their [WrittenFile] records.
// [WritePlan.Commit] then publishes them all as one version. It is safe to repeat after a crash or a lost reply.
//
// # Standalone files
//
// [NewFileWriter] and [OpenFile] handle single Lance files that belong to no dataset.
//
// # Locations
//
// A URI is a plain path, or starts with file://, s3://, gs:// or az://. Credentials and endpoints come from the
// provider's usual environment variables, unless [WithStoreOptions] or [WithBucket] says otherwise.
package lanceio
