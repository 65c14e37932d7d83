/* Adds up the readings of five sensors along scoll's tree, and finds the hottest. The exit status
 * is the line of the first check that fails. */
#include <scoll_embedded.h>

#define CHECK(condition) do { if (!(condition)) return __LINE__; } while (0)

enum { SENSORS = 5, CHANNELS = 2 };

int main(void) {
    float readings[SENSORS][CHANNELS] = {{1, 1e8f}, {2, 1}, {3, -1e8f}, {4, 1}, {5, 7}};
    scoll_node node;

    /* In this shape children come after their parent, so their sums are ready for it. */
    for (uint32_t rank = SENSORS; rank-- > 0;) {
        CHECK(scoll_node_init(&node, SCOLL_SHAPE_IN_ORDER_BINOMIAL, 0, SENSORS, rank, 0) == SCOLL_OK);
        for (uint32_t i = 0; i < node.child_count; i++)
            scoll_sum_f32(readings[rank], readings[node.children[i]], readings[rank], CHANNELS);
    }
    CHECK(node.parent == -1 && node.child_count == 3);
    /* ((1e8 + 1) + (-1e8 + 1)) + 7 loses both ones. From left to right, one would be kept. */
    CHECK(readings[0][0] == 15 && readings[0][1] == 7);

    scoll_located_i16 hottest = {40, 3}, other = {40, 1};
    scoll_maxloc_located_i16(&hottest, &other, &hottest, 1);
    CHECK(hottest.value == 40 && hottest.index == 1);

    CHECK(scoll_node_init(&node, SCOLL_SHAPE_KNOMIAL, 3, 10, 3, 0) == SCOLL_OK);
    CHECK(node.parent == 0 && node.child_count == 2 && node.children[0] == 4 && node.children[1] == 5);
    CHECK(scoll_node_init(&node, SCOLL_SHAPE_KARY, 33, 4, 0, 0) == SCOLL_ERROR_FANOUT);
    CHECK(scoll_node_init(&node, SCOLL_SHAPE_BINOMIAL, 0, 4, 4, 0) == SCOLL_ERROR_RANK);
    CHECK(scoll_node_init(&node, SCOLL_SHAPE_BINOMIAL, 0, 0, 0, 0) == SCOLL_ERROR_SIZE);
    CHECK(scoll_node_init(&node, 99, 0, 4, 0, 0) == SCOLL_ERROR_SHAPE);
    CHECK(scoll_node_init(NULL, SCOLL_SHAPE_BINOMIAL, 0, 4, 0, 0) == SCOLL_ERROR_NULL);

#ifdef WITH_TABLE
    long product[] = {6, -7}, factor[] = {7, 8};
    CHECK(scoll_reduce(SCOLL_OP_PROD, SCOLL_TYPE_LONG, factor, product, product, 2) == SCOLL_OK);
    CHECK(product[0] == 42 && product[1] == -56);
    CHECK(scoll_reduce(SCOLL_OP_SUM, SCOLL_TYPE_F32, NULL, NULL, NULL, 0) == SCOLL_OK);
    CHECK(scoll_reduce(SCOLL_OP_SUM, SCOLL_TYPE_F32, NULL, NULL, NULL, 1) == SCOLL_ERROR_NULL);
    CHECK(scoll_reduce(SCOLL_OP_XOR, SCOLL_TYPE_F32, factor, product, product, 2) == SCOLL_ERROR_OPERATOR);
    CHECK(scoll_reduce(256 + SCOLL_OP_SUM, SCOLL_TYPE_LONG, factor, product, product, 2) == SCOLL_ERROR_OPERATOR);
#endif
    return 0;
}
