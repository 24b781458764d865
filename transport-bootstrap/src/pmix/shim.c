/* PMIx's structs and macros differ between releases, so only this file sees them. */

#include <pmix.h>
#include <stdint.h>
#include <string.h>

static pmix_proc_t self;

static pmix_status_t get(pmix_rank_t rank, const char *key, pmix_data_type_t type,
                         pmix_value_t **value) {
    pmix_proc_t owner = self;
    owner.rank = rank;
    pmix_status_t status = PMIx_Get(&owner, key, NULL, 0, value);
    if (status == PMIX_SUCCESS && (*value)->type != type) {
        PMIX_VALUE_RELEASE(*value);
        return PMIX_ERR_TYPE_MISMATCH;
    }
    return status;
}

int transport_pmix_init(uint32_t *rank, uint32_t *size) {
    pmix_value_t *value;
    pmix_status_t status = PMIx_Init(&self, NULL, 0);
    if (status == PMIX_SUCCESS)
        status = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32, &value);
    if (status == PMIX_SUCCESS) {
        *rank = self.rank;
        *size = value->data.uint32;
        PMIX_VALUE_RELEASE(value);
    }
    return status;
}

int transport_pmix_put(const char *key, const char *bytes, size_t length) {
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)bytes, length}};
    pmix_status_t status = PMIx_Put(PMIX_GLOBAL, key, &value);
    return status == PMIX_SUCCESS ? PMIx_Commit() : status;
}

int transport_pmix_fence(pmix_op_cbfunc_t done) {
    /* PMIx may read this until it calls `done`. */
    static pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
                                  .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_status_t status = PMIx_Fence_nb(NULL, 0, &collect, 1, done, NULL);
    if (status != PMIX_OPERATION_SUCCEEDED)
        return status;
    done(PMIX_SUCCESS, NULL);
    return PMIX_SUCCESS;
}

int transport_pmix_get(uint32_t rank, const char *key,
                       void (*take)(void *into, const char *bytes, size_t length), void *into) {
    pmix_value_t *value;
    pmix_status_t status = get(rank, key, PMIX_BYTE_OBJECT, &value);
    if (status == PMIX_SUCCESS) {
        if (value->data.bo.bytes != NULL)
            take(into, value->data.bo.bytes, value->data.bo.size);
        PMIX_VALUE_RELEASE(value);
    }
    return status;
}
