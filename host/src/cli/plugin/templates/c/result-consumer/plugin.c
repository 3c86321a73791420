#include "millrace.h"

static mr_status announce(const mr_message *product) {
    if (product->value.size == 0) return mr_fail("the product is empty");
    mr_log(MR_INFO, "built %.*s", MR_ARG(product->value));
    return MR_OK;
}

MR_EXPORT(result_consumer, .consume = announce);
