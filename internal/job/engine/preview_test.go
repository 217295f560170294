package engine

import "testing"

func TestLaterStageReadsEarlierTargetsThroughAGlob(t *testing.T) {
	for _, uri := range []string{"~/sets/*/*.lance", "~/sets/**/*.lance"} {
		s := newSite(t)
		newRunner(t, s.pipeline(
			"'read': {'uri': '~/in/0.parquet'}, 'write': {'uri': '~/sets/a', 'format': 'lance_files'}",
			"'read': {'uri': '~/in/1.parquet'}, 'write': {'uri': '~/sets/b', 'format': 'lance_files'}",
			"'read': {'uri': '"+uri+"'}, 'write': {'uri': '~/out.lance'}"), nil).run()
		s.requireDataset(1, idRange(0, 20))
	}
}
