//go:build !noserver

package embedded

import (
	"strings"

	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"go.temporal.io/server/common/resolver"
	"go.temporal.io/server/schema/sqlite"
)

// createSchema fills an empty database. One that is disposable holds a single job, which needs no index to be found.
func createSchema(database *config.SQL, isDisposable bool) error {
	db, err := sql.NewSQLAdminDB(sqlplugin.DbKindUnknown, database, resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
	if err != nil {
		return err
	}
	defer db.Close()
	if isDisposable {
		return sqlite.SetupSchemaOnDB(withoutSearchIndexes{db})
	}
	return sqlite.SetupSchemaOnDB(db)
}

// withoutSearchIndexes passes over the 58 indexes on search attributes, which cost more than the rest of the schema.
type withoutSearchIndexes struct{ sqlplugin.AdminDB }

func (db withoutSearchIndexes) Exec(statement string, args ...any) error {
	if strings.HasPrefix(statement, "CREATE INDEX") {
		return nil
	}
	return db.AdminDB.Exec(statement, args...)
}
