#include "ledger/nesting.h"

#include "policy/lineage.h"

#define CLAIM_VARIABLE "GPUHERD_CLAIM"
#define OUTER_CLAIMS_VARIABLE "GPUHERD_OUTER_CLAIMS"

string_list nesting_inherited(struct pool *pool, const record_list *claims)
{
    return lineage_beneath(pool, claims, getenv(CLAIM_VARIABLE), getenv(OUTER_CLAIMS_VARIABLE));
}

void nesting_export(const struct record *claim)
{
    AUTO_POOL struct pool pool = {0};
    setenv(CLAIM_VARIABLE, claim->id, 1);
    if (claim->ancestors.count > 0)
        setenv(OUTER_CLAIMS_VARIABLE, strings_join(&pool, &claim->ancestors, ","), 1);
}
